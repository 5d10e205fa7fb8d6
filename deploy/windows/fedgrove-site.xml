<!-- For the service wrapper WinSW 2. See "Windows" in docs/guides/services.md. -->
<service>
  <id>fedgrove-site</id>
  <name>fedgrove site</name>
  <description>Dials the coordinator, and answers the studies that the operator has approved.</description>
  <executable>C:\Program Files\fedgrove\Scripts\fedgrove.exe</executable>
  <arguments>site serve C:\ProgramData\fedgrove-site</arguments>
  <!-- A service does not see your own proxy settings:
  <env name="HTTPS_PROXY" value="http://proxy.example.org:3128"/>
  -->
  <serviceaccount>
    <domain>NT AUTHORITY</domain>
    <user>LocalService</user>
  </serviceaccount>
  <startmode>Automatic</startmode>
  <!-- A revoked site exits with 0, which is no failure, and so stays stopped. -->
  <onfailure action="restart" delay="5 sec"/>
  <logpath>C:\ProgramData\fedgrove-site\service</logpath>
  <log mode="roll-by-size"/>
</service>
